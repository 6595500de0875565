"""Pixels between stored bytes and arrays: windows, codecs and resampling."""
