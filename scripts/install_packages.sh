#!/usr/bin/env bash
# Installs any missing Debian packages that are needed to build and test Kiln, or that are passed as arguments.
set -euo pipefail

packages=(
  build-essential ccache cmake ninja-build python3-dev python3-venv
  clang-22 clang-format-22 clang-tidy-22 lld-22 llvm-22-dev libclang-22-dev libclang-rt-22-dev
  libcli11-dev libfmt-dev libgmock-dev libgtest-dev libisl-dev libzstd-dev nlohmann-json3-dev zlib1g-dev
  "$@"
)

if ! command -v dpkg-query >/dev/null; then
  echo "dpkg-query was not found, so no packages were installed. Kiln needs the equivalents of: ${packages[*]}" >&2
  exit 0
fi

missing_packages=()
for package in "${packages[@]}"; do
  [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing_packages+=("$package")
done
((${#missing_packages[@]})) || exit 0

echo "Installing ${missing_packages[*]}"
root_prefix=(env DEBIAN_FRONTEND=noninteractive)
((EUID == 0)) || root_prefix=(sudo "${root_prefix[@]}")
"${root_prefix[@]}" apt-get update -qq
"${root_prefix[@]}" apt-get install -y -qq --no-install-recommends "${missing_packages[@]}"
