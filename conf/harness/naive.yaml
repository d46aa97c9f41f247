name: naive
profile: standard  # or another of docs/harness.md; `proven` is each case's own
defences: []  # a list, `all`, or `recommended`: for each hack those of its family
