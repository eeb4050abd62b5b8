"""The formula language: from text to blocks of numbers and codes."""
