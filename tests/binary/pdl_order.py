#!/usr/bin/env python3
"""Checks in sm_90 machine code that every kernel waits for its predecessor before it acts.

nvcc may hoist a load above griddepcontrol.wait, whatever the source says. This follows every path
from a kernel's entry up to the wait, through branches and calls, and reports what is forbidden.

Usage: pdl_order.py CUOBJDUMP BINARY
"""

import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass

WAIT = "ACQBULK"

# LD, ST and ATOM take generic addresses, which may be global ones.
FORBIDDEN = {
    **dict.fromkeys(["LD", "LDG", "LDGSTS", "UTMALDG"], "a global load"),
    **dict.fromkeys(["ST", "STG", "UTMASTG"], "a global store"),
    **dict.fromkeys(["ATOM", "ATOMG", "RED", "REDG", "UBLKRED", "UTMAREDG"], "a global atomic"),
    **dict.fromkeys(["BRX", "BRXU", "JMP", "JMX", "JMXU"], "a jump that cannot be followed"),
    "UBLKCP": "a bulk copy",
    "PREEXIT": "the trigger",
    "EXIT": "an exit",
}

INSTRUCTION_BYTES = 16
INSTRUCTION = re.compile(r"/\*([0-9a-f]+)\*/\s+(@!?U?P\w+\s+)?(\w+)([\w.]*)\s*([^;]*);")


@dataclass(frozen=True)
class Instruction:
    address: int
    predicated: bool
    opcode: str
    modifiers: str
    operands: list[str]

    @property
    def target(self) -> int:
        return int(self.operands[-1], 16)

    def __str__(self) -> str:
        return f"{self.address:#06x} {self.opcode}{self.modifiers} {','.join(self.operands)}"


Kernel = dict[int, Instruction]
State = tuple[int, tuple[int, ...]]  # an address, and where the calls under way return to


def parse_kernels(sass: str) -> Iterator[tuple[str, Kernel]]:
    for text in sass.split("Function : ")[1:]:
        instructions = (
            Instruction(int(address, 16), bool(predicate), opcode, modifiers, operands.split(","))
            for address, predicate, opcode, modifiers, operands in INSTRUCTION.findall(text)
        )
        yield text.split()[0], {instruction.address: instruction for instruction in instructions}


def offence(instruction: Instruction) -> str | None:
    if instruction.opcode == "CALL" and ".REL" not in instruction.modifiers:
        return "a call that cannot be followed"
    return FORBIDDEN.get(instruction.opcode)


def before_wait(kernel: Kernel) -> set[int]:
    """The addresses that some path reaches without passing the wait."""
    seen: set[State] = set()
    pending: list[State] = [(0, ())]
    while pending:
        state = address, returns = pending.pop()
        if state in seen:
            continue
        seen.add(state)
        instruction = kernel[address]
        following = address + INSTRUCTION_BYTES
        falls_through = instruction.predicated
        if instruction.opcode == "BRA":
            pending.append((instruction.target, returns))
            falls_through |= len(instruction.operands) > 1
        elif instruction.opcode == "CALL" and not offence(instruction):
            if following not in returns:  # recursion reaches nothing new
                pending.append((instruction.target, (*returns, following)))
        elif instruction.opcode == "RET":
            pending.append((returns[-1], returns[:-1]))
        elif instruction.opcode not in (WAIT, "EXIT"):
            falls_through = True
        if falls_through and following in kernel:
            pending.append((following, returns))
    return {address for address, _ in seen}


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    cuobjdump, binary = sys.argv[1:]
    sass = subprocess.check_output([cuobjdump, "-sass", "-arch=sm_90", binary], text=True)
    kernels = list(parse_kernels(sass))
    if not kernels:
        sys.exit(f"{binary} has no sm_90 kernel")
    findings = [
        f"{name}: {what} before the PDL wait: {kernel[address]}"
        for name, kernel in kernels
        for address in sorted(before_wait(kernel))
        if (what := offence(kernel[address]))
    ]
    if findings:
        sys.exit("\n".join(findings))
    print(f"{len(kernels)} kernels wait first")


if __name__ == "__main__":
    main()
