"""Linear-scan register allocation. It never spills, because tiles are sized to fit the registers."""

from collections import defaultdict
from collections.abc import Sequence

from .instructions import Block, Loop, Register, instructions


class RegisterPool:
    """Hands out the register that has been free the longest, which leaves the scheduler the most freedom."""

    def __init__(self, numbers: Sequence[int], last_resort: Sequence[int] = ()) -> None:
        self._free = dict.fromkeys([*numbers, *last_resort])
        self.last_resort = set(last_resort)
        self.used: set[int] = set()

    def take(self, register: Register, paired: bool) -> None:
        if register.number < 0:
            fitting = [
                number
                for number in self._free
                if (register.limit is None or number < register.limit)
                and (register.slots == 1 or (number % 2 == 0 and number + 1 in self._free))
            ]
            assert fitting, "the tile needs more registers than there are"
            splits_pair = paired and register.slots == 1
            register.number = min(fitting, key=lambda n: (n in self.last_resort, splits_pair and n ^ 1 in self._free))
        for number in slots(register):
            del self._free[number]
            self.used.add(number)

    def release(self, register: Register) -> None:
        self._free.update(dict.fromkeys(slots(register)))


def slots(register: Register) -> range:
    return range(register.number, register.number + register.slots)


def _last_uses(block: Block) -> dict[Register, int]:
    """Finds where each live range ends. A value defined before a loop and read inside it is live to the loop's end."""
    first: dict[Register, int] = {}
    last: dict[Register, int] = {}
    position = 0

    def visit(block: Block) -> None:
        nonlocal position
        for item in block:
            if isinstance(item, Loop):
                start = position
                visit(item.body)
                last.update({r: position for r, use in last.items() if first[r] < start <= use})
            else:
                for register in item.operands:
                    first.setdefault(register, position if register.number < 0 else -1)
                    last[register] = position
                position += 1

    visit(block)
    return last


def allocate(block: Block, scalars: RegisterPool, vectors: RegisterPool) -> None:
    last = _last_uses(block)
    ending: dict[int, list[Register]] = defaultdict(list)
    for register, position in last.items():
        ending[position].append(register)
    paired = any(register.slots > 1 for register in last)
    vectors.last_resort |= set(range(max((register.limit or 0 for register in last), default=0)))
    for argument in [register for register in last if register.number >= 0]:
        scalars.take(argument, paired=False)

    for position, instruction in enumerate(instructions(block)):
        fresh = [register for register in instruction.writes if register.number < 0]
        for register in ending[position]:
            if register not in fresh:
                (vectors if register.vector else scalars).release(register)
        for register in fresh:
            (vectors if register.vector else scalars).take(register, paired and register.vector)
            if last[register] == position:
                (vectors if register.vector else scalars).release(register)
