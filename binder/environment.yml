# repo2docker adds these to its own environment, which has JupyterLab and ipywidgets. postBuild installs the rest.
channels:
  - conda-forge
dependencies:
  - python=3.12
  # PyPI's torch for Linux is a CUDA build of several GB, and Binder has no GPU. The release is that of constraints.txt.
  - pytorch-cpu=2.13.0
  # repo2docker has 7.0, with which the debugger never shows what it finds in the background.
  - ipykernel>=7.1
