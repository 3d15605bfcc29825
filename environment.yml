# The environment of `make book`, through conda-forge. Create it from the checkout's top folder.
name: chromatin-book
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - cloudpickle
  - imagecodecs
  - ipykernel
  - ipyparallel=9.2
  - ipywidgets
  - jupyter-book=1.0
  - jupyterlab
  - jupytext
  - kneed
  - lazy-loader
  - matplotlib-base=3.11
  - mpi4py=4.1
  - mpich
  - mypy
  - numba=0.68
  - numpy=2.4
  - openpyxl
  - pandas=3
  - papermill
  - pip
  - pooch
  - psutil
  - pyarrow
  - pytest
  - ruff
  - scikit-image=0.26
  - scikit-learn=1.9
  - scipy=1.17
  - statsmodels=0.15
  - threadpoolctl
  - tifffile
  - tqdm
  - typer
  - umap-learn
  # The project itself, with the two of its dependencies that conda-forge lacks.
  - pip:
      - --editable .
