#!/usr/bin/env bash
# Unpacks into one folder what the platforms need, and installs nothing. Needs Debian 12 and npm.
set -euo pipefail
home=$(realpath -m "$1")
python=$(realpath -s "$2")
mkdir -p "$home"
cd "$home"

# unpack FOLDER ARCHITECTURE SUITE PACKAGE...: from this machine's own mirror, with dependencies.
unpack() {
    local folder=$1 architecture=$2 suite=$3 state=$home/apt-$1 mirror
    shift 3
    [ -d "$folder" ] && return
    mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep -v security | sed -n 1p)
    mkdir -p "$state"/{lists/partial,archives/partial,parts}
    touch "$state/status"
    echo "deb $mirror $suite main" > "$state/sources.list"
    local apt=(
        apt-get --quiet=2 -o "APT::Architecture=$architecture" -o "APT::Architectures=$architecture"
        -o "Dir::State=$state" -o "Dir::State::status=$state/status" -o "Dir::Cache=$state"
        -o "Dir::Etc::SourceList=$state/sources.list" -o "Dir::Etc::SourceParts=$state/parts"
    )
    "${apt[@]}" update
    "${apt[@]}" install --yes --download-only --no-install-recommends "$@"
    for package in "$state"/archives/*.deb; do dpkg -x "$package" "$state/root"; done
    mv "$state/root" "$folder"
}

# wheels FOLDER ARGUMENT...
wheels() {
    [ -d "$1" ] || "$python" -m pip install --quiet --no-compile --only-binary=:all: --target "$@"
}

unpack qemu amd64 trixie qemu-user  # static; Debian 12's own crashes on onnxruntime
unpack arm arm64 bookworm python3.11-minimal libpython3.11-stdlib libstdc++6
wheels arm-site --platform manylinux_2_28_aarch64 --python-version 3.11 onnxruntime
for release in $("$python" -c "from quantizer.runtime.releases import RELEASES; print(*RELEASES)"); do
    wheels "onnxruntime-$release" "onnxruntime==$release.*" "numpy<2"
done
[ -d node_modules/onnxruntime-web ] || npm install --silent --prefix . onnxruntime-web
