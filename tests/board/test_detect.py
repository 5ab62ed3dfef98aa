import pytest

from edge.board.detect import Board, read_cores


@pytest.mark.parametrize(
    ("name", "count", "fast"),
    [
        ("Amlogic-S922X", 6, [2, 3, 4, 5]),
        ("BCM2710A1", 4, [0, 1, 2, 3]),
        ("BCM2711B0", 4, [0, 1, 2, 3]),
        ("BCM2712", 4, [0, 1, 2, 3]),
        ("Cix-P1", 12, [0, 5, 6, 7, 8, 9, 10, 11]),
        ("Mediatek-Genio-1200", 8, [4, 5, 6, 7]),
        ("Nvidia_Jetson_Orin_NX", 6, [0, 1, 2, 3, 4, 5]),
        ("RK3399", 6, [4, 5]),
        ("RK3568", 4, [0, 1, 2, 3]),
        ("RK3588", 8, [4, 5, 6, 7]),
    ],
)
def test_fast_cores_of_real_boards(shared_data, name, count, fast):
    [file] = (shared_data / "cpuinfo").glob(f"{name}*.cpuinfo")
    cores = read_cores(file.read_text())
    assert len(cores) == count
    assert list(Board(cores, tuple(cores)).fast) == fast


def test_little_cores_serve_when_the_mask_allows_no_others():
    cores = {0: "0x41/0xd05", 1: "0x41/0xd05", 2: "0x41/0xd0b"}
    assert Board(cores, (0, 1)).fast == (0, 1)
    assert Board(cores, (1, 2)).fast == (2,)


def test_the_key_follows_the_cores_but_not_the_mask_or_the_clock():
    def board(name, clock, allowed):
        text = "".join(f"processor\t: {n}\nmodel name\t: {name}\ncpu MHz\t: {clock}\n\n" for n in range(2))
        return Board(read_cores(text), allowed)

    assert board("Zen", 2000, (0, 1)).key == board("Zen", 3100, (1,)).key
    assert board("Zen", 2000, (0, 1)).key != board("Atom", 2000, (0, 1)).key
