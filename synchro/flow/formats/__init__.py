"""Workflow files of other systems: DAGMan, WfFormat and PNML."""
