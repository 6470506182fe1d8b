"""Runs the DAG files and submit descriptions of HTCondor DAGMan."""
