import pytest

from armplan_boards import CORES, BoardFileError, known_boards, load_board


def test_every_board_has_its_core_and_big_core_count():
    assert {board.name: (board.core.name, board.threads) for board in known_boards()} == {
        "local": ("portable", 1),
        "zynq": ("cortex-a9", 2),
        "zynqmp": ("cortex-a53", 4),
        "rpi3": ("cortex-a53", 4),
        "rpi3-32bit": ("cortex-a53-32bit", 4),
        "rpi-zero2": ("cortex-a53", 4),
        "rpi4": ("cortex-a72", 4),
        "rpi4-32bit": ("cortex-a72-32bit", 4),
        "rpi5": ("cortex-a76", 4),
        "odroid-xu4": ("cortex-a15", 4),
        "odroid-n2": ("cortex-a73", 4),
        "rk3399": ("cortex-a72", 2),
        "rk3588": ("cortex-a76", 4),
    }


@pytest.mark.parametrize("encoding, newline", [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_a_users_own_profile(tmp_path, encoding, newline):
    path = tmp_path / "my board.toml"
    text = 'core = "cortex-a55"\nthreads = 3\ncache_kib = 256\nlittle_core = "cortex-a53"\ncompatible = ["a,b"]\n'
    path.write_text(text, encoding=encoding, newline=newline)
    board = load_board(str(path))
    assert (board.name, board.threads, board.baud, board.compatible) == ("my board", 3, 115_200, ("a,b",))
    assert (board.core.tuning, board.core.l2_bytes, board.little_core) == ("a55", 256 * 1024, CORES["cortex-a53"])


@pytest.mark.parametrize(
    "content, message",
    [
        (b"", "names no core"),
        (b"core = ", "is not TOML"),
        ('core = "cortex-a9"'.encode("utf-16"), "is not TOML in UTF-8"),
        (b'core = "Cortex-A53"', "Did you mean cortex-a53?"),
        (b'core = "cortex-a9"\nthread = 2', "Did you mean threads?"),
        (b'core = "cortex-a9"\nthreads = 0', "threads must be a whole number above 0"),
        (b'core = "cortex-a9"\nthreads = true', "threads must be a whole number"),
        (b'core = "cortex-a9"\nthreads = 65', "at most 64"),
        (b'core = "cortex-a9"\ncompatible = [1]', "list of quoted strings"),
    ],
)
def test_a_wrong_profile_is_named_with_its_fault(tmp_path, content, message):
    path = tmp_path / "mine.toml"
    path.write_bytes(content)
    with pytest.raises(BoardFileError) as raised:
        load_board(path)
    assert message in str(raised.value)
    assert str(path) in str(raised.value)


def test_unknown_boards(tmp_path):
    with pytest.raises(BoardFileError, match=r"Did you mean zynq\?.*rpi5"):
        load_board("zync")
    with pytest.raises(BoardFileError, match="No such file"):
        load_board(tmp_path / "absent.toml")
