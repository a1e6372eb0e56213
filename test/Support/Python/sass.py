"""Checks of the machine code that ptxas makes."""

import re


def kernels(listing):
    """The instructions and labels of each kernel in nvdisasm's listing."""
    parts = re.split(r"^\.text\.(\w+):$", re.sub(r"(?m)^\s*/\*\w+\*/\s*", "", listing), flags=re.M)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def written(line):
    match = re.match(r"(?:@!?U?P\d )?(\S+) (?:U?P\w, )?R(\d+)", line)
    if not match:
        return set()
    count = 4 if ".128" in match[1] else 2 if re.search(r"\.64|WIDE|CS2R", match[1]) else 1
    return set(range(int(match[2]), int(match[2]) + count))


def overwritten_operands(code):
    """The instructions that write a register which a warpgroup's product may still read.

    Follows the code straight down, and twice through each loop that has products.
    """
    lines = code.splitlines()
    found, committed, pending, repeated = [], [], set(), set()
    at = 0
    while at < len(lines):
        line, at = lines[at], at + 1
        if match := re.match(r"HGMMA\S* R\d+, R(\d+)", line):
            pending |= set(range(int(match[1]), int(match[1]) + 4))
            if "gsb0" in line:
                committed, pending = [*committed, pending], set()
        elif match := re.match(r"WARPGROUP.DEPBAR.LE gsb0, (\w+)", line):
            committed = committed[max(len(committed) - int(match[1], 16), 0) :]
        elif written(line) & pending.union(*committed):
            found.append(line)
        elif (match := re.match(r"@.* BRA `\((\S+)\)", line)) and at not in repeated:
            start = lines.index(match[1] + ":")
            if any(each.startswith("HGMMA") for each in lines[start:at]):
                repeated.add(at)
                at = start
    return found
