"""Writes an agent as a program that runs without this library."""
