"""`tools/gpu-tables`: GPU measurements in order of priority, within a time limit."""
