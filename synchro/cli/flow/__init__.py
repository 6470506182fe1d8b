"""`synchro flow`: the workflow engine's commands."""

COMMANDS = {
    "run": "run a Python flow, a DAGMan file or a net",
    "resume": "go on with a run that was stopped or that failed",
    "status": "show how far a run has come",
    "cancel": "end a run and all its jobs",
    "update": "have a running flow load its file again",
    "steer": "open, block or cancel an activity of a running flow, or throw an event at it",
    "check": "look for cycles, dead ends and unbounded places without running anything",
    "plan": "show a schedule without running anything",
    "export": "write a flow for Graphviz or Mermaid, or as PNML",
}
