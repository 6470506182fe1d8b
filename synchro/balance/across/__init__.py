"""One piece of work across the programs of a hub, which keeps a ledger of what each program holds.

`Ledger` (at the hub) and `Tenant` (in a program) make the decisions. `Service` and `Partner` are their shells.
"""
