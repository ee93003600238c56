"""What the binding needs of a board's Python, and how to get it."""

OLDEST_PYTHON = (3, 8)
MODULES = ("numpy", "cffi")


def how_to_install() -> str:
    return (
        "To get NumPy and cffi:\n"
        "  Raspberry Pi OS, Debian, Ubuntu, Armbian: sudo apt install python3-numpy python3-cffi\n"
        "  PetaLinux, Yocto: add python3-numpy and python3-cffi to the image\n"
        "  PYNQ: use /usr/local/share/pynq-venv/bin/python3, which has both\n"
        "  a virtual environment: pip install numpy cffi"
    )
