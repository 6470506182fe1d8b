"""Maps predicates/ and apps/ into the package, so that a user's folders of those names never collide."""

from setuptools import find_packages, setup

MAPPED = {"synchro.predicates": "predicates", "synchro.apps": "apps"}

setup(
    packages=[
        *find_packages(include=["synchro", "synchro.*"]),
        *MAPPED,
        *(f"{package}.{inner}" for package, folder in MAPPED.items() for inner in find_packages(folder)),
    ],
    package_dir={"synchro": "synchro", **MAPPED},
    package_data={"synchro": ["py.typed", "view/*.js", "view/*.css"]},
)
