"""The script that reads a board's health, run by a real shell over a made-up /sys."""

import shlex
from contextlib import closing

import pytest

from armplan.board.health import Clock, Health, describe_change, timing_warnings
from armplan.reports.peak import Peak, peak_rate
from armplan.transports.local import LocalTransport
from armplan_boards import CORES


class Sysfs(LocalTransport):
    """With no programs on the PATH but the test's own."""

    def __init__(self, root):
        super().__init__()
        self.root = shlex.quote(str(root))

    def execute(self, script, seconds):
        return super().execute(f"PATH={self.root}\n{script.replace('cd /sys', f'cd {self.root}')}", seconds)


@pytest.fixture
def read(tmp_path_factory):
    def health_of(files):
        root = tmp_path_factory.mktemp("sys")
        for name, value in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(f"{value}\n")
            (root / name).chmod(0o755)
        with closing(Sysfs(root)) as transport:
            return Health.read(transport)

    return health_of


def cpu(number=0, governor="performance", now=1500000, limit=1500000, top=1500000, capacity=1024):
    values = {"scaling_governor": governor, "scaling_cur_freq": now, "scaling_max_freq": limit, "cpuinfo_max_freq": top}
    files = {f"cpufreq/{name}": value for name, value in values.items()} | {"cpu_capacity": capacity}
    return {f"devices/system/cpu/cpu{number}/{name}": value for name, value in files.items()}


def device(folder, **values):
    return {f"{folder}/{name}": value for name, value in values.items()}


def throttled(bits):
    return {"devices/platform/soc/soc:firmware/get_throttled": bits}


ZONE, COOLER = "class/thermal/thermal_zone0", "class/thermal/cooling_device0"
WELL = cpu() | device(ZONE, temp=48200) | throttled(0) | device(COOLER, type="pwm-fan", cur_state=2)


def test_a_healthy_board_gets_no_warning(read):
    health = read(WELL | cpu(1))
    assert health == Health(tuple(Clock(n, "performance", 1500, 1500, 1500) for n in (0, 1)), None, 48.2)
    assert not list(timing_warnings(health, health, 2))
    assert next(describe_change(health, health)) == "Before: 1500 MHz (performance), 48.2 C"


@pytest.mark.parametrize(
    "change, words",
    [
        (throttled(10001), "undervoltage"),
        (throttled(10000), "undervoltage"),  # it came and went during the run
        (throttled("c000c"), "throttling and the soft temperature limit"),
        (device("class/hwmon/hwmon1", name="rpi_volt", in0_lcrit_alarm=1), "undervoltage"),
        (device(COOLER, type="thermal-cpufreq-0", cur_state=1), "thermal throttling"),
        (device("class/thermal/thermal_zone1", temp=83400), "83 C"),
        (cpu(now=1000000, limit=1000000), "limited to 1000 of its 1500 MHz"),
        (cpu(governor="ondemand", now=600000), "ondemand governor had CPU 0 at 600 of 1500 MHz"),
    ],
)
def test_each_cause_of_slow_times_is_named(read, change, words):
    (warning,) = timing_warnings(read(WELL), read(WELL | change), 1)
    assert words in warning


def test_flags_from_before_the_run_are_shown_without_a_warning(read):
    health = read({"vcgencmd": "#!/bin/sh\necho throttled=0x50000"})
    assert not list(timing_warnings(health, health, 1))
    assert next(describe_change(health, health)) == "Before: undervoltage since boot, throttling since boot"


def test_little_cores(read):
    health = read(cpu(0, "ondemand", now=408000, capacity=400) | cpu(1, capacity=1000) | cpu(10))
    assert [clock.cpu for clock in health.clocks] == [1, 10]
    assert not list(timing_warnings(health, health, 2))
    assert "--threads 2" in next(timing_warnings(health, health, 3))


def test_a_zynqs_analogue_sensor(read):
    xadc = device("bus/iio/devices/iio:device0", name="xadc", in_temp0_raw=2600, in_temp0_offset=-2219)
    assert read(xadc | {"bus/iio/devices/iio:device0/in_temp0_scale": 123.040771484}).celsius == 46.9


def test_the_three_sensors_of_a_zynqmp(read):
    channels = {"in_temp7": 40000, "in_temp8": 43000, "in_temp20_pl_temp": 41000}
    constants = {"offset": -36058, "scale": 7.771514892}
    files = {f"{name}_{key}": x for name, raw in channels.items() for key, x in (constants | {"raw": raw}).items()}
    assert read(device("bus/iio/devices/iio:device0", name="xilinx-ams", **files)).celsius == 53.9


def test_a_board_that_tells_nothing(read):
    mute = cpu(now="<unknown>") | device(ZONE, temp="") | {"vcgencmd": "#!/bin/sh\necho VCHI initialization failed"}
    assert read(mute) == read({}) == Health()
    assert not list(describe_change(Health(), Health()))


@pytest.mark.parametrize("governor, mhz", [("ondemand", 1500), ("powersave", 600)])
def test_the_clock_under_load(read, governor, mhz):
    assert read(cpu(governor=governor, now=600000)).full_speed_mhz == mhz


def test_peak_rates():
    assert peak_rate(CORES["cortex-a76"], 2000, 4) == Peak(2000, 256, 64)
    assert peak_rate(CORES["cortex-a72-32bit"], 1500, 1) == Peak(1500, 12, 6)
    assert peak_rate(CORES["cortex-a9"], None, 2) is None
    assert peak_rate(CORES["cortex-a7"], 1000, 1) is peak_rate(CORES["portable"], 1000, 1) is None
