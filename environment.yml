# conda-forge has no PyTorch for Python 3.15, so pip installs the libraries, at the pinned versions.
name: seqrec
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.15
  - make
  - pip
  - pip:
      - --constraint constraints.txt
      - --editable .[sample,test]
