"""Speed, memory and accuracy benchmarks. docs/performance.md has the commands and the current figures."""
