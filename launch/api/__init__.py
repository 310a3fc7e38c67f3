"""The functions of the Python API, which `longloom` exports."""
