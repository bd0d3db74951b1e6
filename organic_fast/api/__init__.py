"""The functions that users call: they check their input, then hand it to the layers below."""
