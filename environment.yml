# From the checkout: conda env create -f environment.yml && conda activate advt && advt run
# The dependencies are listed once, in pyproject.toml.
name: advt
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14
  - pip
  - pip:
      - -e .[dev]
