"""The workflow engine: one coloured Petri net, a journal, and the builder that hides both."""
