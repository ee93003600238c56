"""Boards that are not what their names suggest, and the code that is built for them."""

import shutil
import subprocess
from dataclasses import fields, replace

import pytest

from armplan import BoardError, Listener
from armplan.board.identify import board_to_build, identify
from armplan.board.probe import System, read_cpuinfo
from armplan_boards import CORES, load_board
from armplan_runtime.manifest import write_sums
from support.arm_root import arm_root
from support.sdk_command import DIGITS, refusal, report, sdk
from support.ssh_board import PI4_32_BIT, ZYNQ, ZYNQMP, Hardware, ssh_board

A76 = "fp asimd crc32 atomics fphp asimdhp asimdrdm lrcpc asimddp"
ARMV7VE = "half thumb vfp neon vfpv3 vfpv4 idiva idivt"
REMOUNT = "mount --bind home/board home/board; mount -o remount,bind,{} home/board"


def system(userland, compatible, parts, features):
    cpus, features = read_cpuinfo(Hardware(parts=parts, features=features).cpuinfo)
    known = {"target": "it", "userland": userland, "compatible": compatible.split(), "cpus": cpus, "features": features}
    return System(**{field.name: known.get(field.name) for field in fields(System)})


def architecture_of(program):
    return {40: "armv7", 183: "aarch64"}[program.read_bytes()[18]]


@pytest.mark.parametrize(
    ("found", "name", "threads"),
    [
        (system("armv7", "xlnx,zynq-7000", [0xC09], ZYNQ.features), "zynq", 1),
        (system("aarch64", "raspberrypi,5-model-b brcm,bcm2712", [0xD0B] * 4, A76), "rpi5", 4),
        (system("armv7", "raspberrypi,5-model-b brcm,bcm2712", [0xD0B] * 4, A76), "rpi4-32bit", 4),
        (system("armv7", "raspberrypi,3-model-b brcm,bcm2837", [0xD03] * 4, f"{ARMV7VE} crc32"), "rpi3-32bit", 4),
        (system("armv7", "xlnx,zynqmp", [0xD03] * 2, "fp asimd crc32"), "cortex-a53-32bit", 2),
        (system("aarch64", "acme,x", [0xD05] * 6 + [0xD0B] * 2, A76), "cortex-a76", 2),
        (system("armv7", "acme,x", [0xC07] * 4 + [0xC0F] * 2, ARMV7VE), "cortex-a15", 2),
        (system("aarch64", "", [0xD41] * 6, A76), "cortex-a76", 6),
        (system("aarch64", "", [0xD04] * 2, "fp asimd crc32"), "cortex-a53", 2),
        (system("armv7", "ti,am33xx", [0xC08], ZYNQ.features), "cortex-a9", 1),
        (system("aarch64", "", [], ""), "cortex-a53", 1),
    ],
)
def test_identify(found, name, threads):
    board = identify(found)
    assert (board.name, board.threads, board.core.architecture) == (name, threads, found.userland)


def test_every_core_lists_its_features_and_its_32_bit_mode():
    assert {name for name, core in CORES.items() if not core.features} == {"portable"}
    assert all(CORES[x.in_32_bit_mode].architecture == "armv7" for x in CORES.values() if x.architecture == "aarch64")


def test_a_cpu_without_neon():
    with pytest.raises(BoardError, match="no NEON"):
        identify(system("armv7", "brcm,bcm2835", [0xB76], "half thumb fastmult vfp edsp java tls"))


def test_a_named_board_gives_way_but_ones_own_profile_only_if_it_must():
    pi4, own = system("aarch64", "brcm,bcm2711", [0xD08] * 4, "fp asimd"), replace(load_board("rpi3"), name="own")
    assert [board_to_build(load_board(name), pi4, Listener()).name for name in ("rpi3", "rpi5")] == ["rpi4", "rpi4"]
    assert board_to_build(own, pi4, Listener()) == own
    assert board_to_build(replace(own, core=CORES["cortex-a76"]), pi4, Listener()).name == "rpi4"


def test_a_32_bit_userland_on_pi_4_cores(home):
    with ssh_board(home / "board", PI4_32_BIT) as board:
        found = report("probe", *board.login)
        facts = found["system"]
        assert (facts["kernel_machine"], facts["userland"], facts["soft_float"]) == ("aarch64", "armv7", False)
        assert (facts["cpus"], facts["page_bytes"], facts["libc"]) == (
            [{"part": 0xD08, "count": 4}],
            4096,
            "glibc 2.36",
        )
        assert (facts["memory_bytes"], facts["python"], facts["opencl"]) == (512_000_000, None, [])
        assert facts["storage"]["free_bytes"] > 0 and found["board"]["name"] == "rpi4-32bit"
        assert "building for rpi4-32bit" in sdk("deploy", DIGITS, "--board", "rpi4", *board.login).stderr
        assert architecture_of(board.home / "armplan/digits/current/libplan.so") == "armv7"


def test_zynq_on_an_ultrascale(home):
    with ssh_board(home / "board", ZYNQMP) as board:
        (board.root / "etc/OpenCL/vendors").mkdir(parents=True)
        (board.root / "etc/OpenCL/vendors/mali.icd").touch()
        shutil.copy(arm_root("arm64") / "usr/bin/python3", board.root / "bin")
        text = sdk("probe", *board.login).stdout
        assert "4 x cortex-a53" in text and "mali.icd" in text and "at /bin/python3, NumPy, cffi" in text
        assert "building for zynqmp" in sdk("deploy", DIGITS, "--board", "zynq", *board.login).stderr
        assert architecture_of(board.home / "armplan/digits/current/libplan.so") == "aarch64"


@pytest.mark.parametrize(("option", "cause"), [("noexec", "is mounted noexec"), ("ro", "is not writable")])
def test_an_unusable_home_is_skipped(option, cause, bundle_for, home):
    with ssh_board(home / "board", mounts=REMOUNT.format(option)) as board:
        result = sdk("deploy", bundle_for("zynq"), *board.login)
        assert f"~/armplan {cause}" in result.stderr and "in /var/tmp/armplan-1000/digits/current" in result.stdout
        assert report("status", *board.login)["models"][0]["folder"] == "/var/tmp/armplan-1000/digits/current"
        assert cause in refusal(4, "status", *board.login, "--folder", "/home/board")


def test_a_full_disk_keeps_the_old_version(bundle_for, home):
    small_disk = "mount -t tmpfs -o size=1m tmpfs var/tmp; echo 'tmpfs /var/tmp tmpfs rw 0 0' >> proc/mounts"
    large = shutil.copytree(bundle_for("zynq"), home / "digits")
    (large / "weights.bin").write_bytes(bytes(1 << 20))
    write_sums(large)
    with ssh_board(home / "board", mounts=small_disk) as board:
        login = *board.login, "--folder", "/var/tmp"
        assert "is in RAM" in sdk("deploy", bundle_for("zynq"), *login).stderr
        before = report("status", *login)
        assert "MB free in /var/tmp" in refusal(4, "deploy", large, *login)
        (board.root / "bin/df").unlink()
        assert "No space left" in refusal(4, "deploy", large, *login)
        assert report("status", *login) == before and not before["models"][0]["current"]["damaged"]


@pytest.mark.skipif(not shutil.which("qemu-arm"), reason="qemu-user is not installed")
@pytest.mark.parametrize(
    ("board", "emulator"),
    [
        ("rpi4-32bit", "qemu-arm -cpu cortex-a15"),
        ("odroid-xu4", "qemu-arm -cpu cortex-a9"),
        ("zynq", "qemu-arm -cpu cortex-a9,neon=off"),
        ("zynq", "qemu-arm -cpu arm1176"),
        ("rpi5", "qemu-aarch64 -cpu cortex-a72"),
    ],
)
def test_a_bundle_copied_to_a_lesser_cpu(board, emulator, bundle_for, home):
    (home / "in").write_bytes(bytes(256))
    bundle = bundle_for(board)
    command = [*emulator.split(), bundle / "runner", "run", bundle / "weights.bin", "1", "in", "out"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 4 and "lacks instructions" in done.stderr


def test_auto_needs_a_board_to_ask():
    assert "--emulate needs a name" in refusal(2, "deploy", DIGITS, "--board", "auto", "--emulate")
    assert "sdk probe" in refusal(2, "compile", DIGITS, "--board", "auto", "-o", "out")
    assert "--host" in refusal(2, "probe")
