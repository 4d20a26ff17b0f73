# To build without root:
#   micromamba create -f environment.yml && micromamba run -n kiln pip install --no-build-isolation .
name: kiln
channels:
  - conda-forge
dependencies:
  - python>=3.11
  - numpy>=2
  - pip
  - nanobind>=2.4
  - scikit-build-core>=0.10
  - cmake>=3.25
  - ninja
  - c-compiler
  - cxx-compiler
  - clangdev=22.1
  - llvmdev=22.1
  - cli11
  - dlpack>=1.2
  - fmt
  - isl
  - nlohmann_json
  - libxml2-devel
  - zlib
  - zstd
