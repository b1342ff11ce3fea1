"""The `seqrec` command."""

from seqrec_lib.cli.commands import main

__all__ = ["main"]
