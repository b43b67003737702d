# Sourced by the scripts beside it. Installs what they need into .tools/, which git ignores.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
tools=${C2NET_TOOLS:-$root/.tools}

need() {
    command -v "$1" >/dev/null || { echo "error: $1 is needed: $2" >&2; exit 1; }
}

# install NAME PIP-ARGUMENT...: into $tools/NAME, unless just these are there already.
install() {
    local folder=$tools/$1
    shift
    [[ $(cat "$folder/installed" 2>/dev/null) == "$*" ]] && return
    need python3 "install Python 3 with pip"
    echo "installing into $folder: $*" >&2
    rm -rf "$folder"
    python3 -m pip install --quiet --target "$folder" "$@" >&2
    echo "$*" >"$folder/installed"
}

# install_cuda 13|12: NVRTC, cuDNN, cuBLASLt and NVTX from NVIDIA's wheels, about 0.9 GB.
install_cuda() {
    if (($1 >= 13)); then
        install cuda --no-deps nvidia-cuda-nvrtc==13.0.88 nvidia-cuda-runtime==13.0.96 \
            nvidia-cudnn-cu13==9.19.0.56 nvidia-cublas==13.1.0.3 nvidia-nvtx==13.0.85 nvidia-cuda-nvdisasm==13.2.86
    else
        install cuda --no-deps nvidia-cuda-nvrtc-cu12==12.9.86 nvidia-cudnn-cu12==9.19.0.56 nvidia-cublas-cu12==12.9.1.4 \
            nvidia-nvtx-cu12==12.9.79
    fi
}

# Puts the installed wheels, if there are any, after the folders that the user named.
use_cuda() {
    if [[ -f $tools/cuda/installed ]]; then
        export C2NET_CUDA_LIBS=${C2NET_CUDA_LIBS:+$C2NET_CUDA_LIBS:}$tools/cuda/nvidia
    fi
}

need cargo "install Rust 1.89 or later from https://rustup.rs"
need cc "install a C compiler, such as Debian's build-essential"
