"""A model of a rigid molecule above a square lattice, with Lennard-Jones pairs. It stands in for a real code."""

import math
import time
from collections import Counter
from xml.etree import ElementTree

import synchro

SPACING = 2.9  # Å
SITES = {"top": (0.0, 0.0), "hollow": (0.5, 0.5), "occupied": (0.0, 0.0)}
DEPTH = {"H": 0.002, "C": 0.006, "O": 0.007, "Cl": 0.014, "Fe": 0.02, "X": 0.0}  # eV; X is a dummy atom
SWEEPS = 400


def read_cml(path):
    """The first molecule of the file, whose tags may have a namespace."""
    molecule = next(each for each in ElementTree.parse(path).iter() if each.tag.rpartition("}")[2] == "molecule")
    atoms = [
        (atom.get("elementType"), *(float(atom.get(axis)) for axis in ("x3", "y3", "z3")))
        for atom in molecule.iterfind(".//{*}atom")
    ]
    counts = Counter(element for element, *_ in atoms)
    hill = sorted(counts, key=lambda element: ("C" in counts and element not in ("C", "H"), element))
    formula = "".join(element + (str(counts[element]) if counts[element] > 1 else "") for element in hill)
    return {"name": path.stem, "formula": formula, "atoms": atoms}


def energy(molecule, site, height, reach):
    """With its lowest atom `height` above the site, and lattice points within `reach` cells."""
    atoms = molecule["atoms"]
    _, x0, y0, z0 = min(atoms, key=lambda atom: atom[3])
    cells = range(-reach, reach + 1)
    total = 5 * math.exp(-height / 3) if site == "occupied" else 0.0  # what sits there pushes it away
    for element, x, y, z in atoms:
        x, y = x - x0 + SITES[site][0] * SPACING, y - y0 + SITES[site][1] * SPACING
        for i in cells:
            for j in cells:
                six = (9 / ((x - i * SPACING) ** 2 + (y - j * SPACING) ** 2 + (z - z0 + height) ** 2)) ** 3
                total += 4 * DEPTH.get(element, 0.006) * (six * six - six)
    return total


def descend(molecule, site, height, reach, step):
    """Yields the energy and the height after each sweep."""
    while step > 1e-3:
        lowest, better = min(
            (energy(molecule, site, each, reach), each) for each in (height, height - step, height + step)
        )
        step, height = step / 2 if better == height else step, better
        yield lowest, height


def relax(molecule, site):
    """The cheap relaxation, which reports as it goes. One that finds no minimum drifts away until it gives up."""
    with synchro.Member() as member:
        for sweeps, (lowest, height) in enumerate(descend(molecule, site, 3.5, reach=1, step=0.1), 1):
            member.report(energy=lowest, sweeps=sweeps)
            time.sleep(0.1 if lowest > 0 else 0)  # a real code struggles with such a structure
            if sweeps == SWEEPS:
                raise RuntimeError("the relaxation has not converged")
            found = {"level": "cheap", "site": site, "energy": lowest, "height": height}
    return found


def refine(molecule, cheap):
    *_, (lowest, height) = descend(molecule, cheap["site"], cheap["height"], reach=4, step=0.02)
    return {**cheap, "level": "fine", "energy": lowest, "height": height}
