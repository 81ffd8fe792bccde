#!/bin/sh
# Prints the most frequent words of the standard input.
tr -cs '[:alpha:]' '\n' | tr '[:upper:]' '[:lower:]' | grep . | sort | uniq -c | sort -k1,1nr -k2 | head -n "${1:-5}"
