"""`python -m c2net` is the `c2net` program."""

from c2net._programs import main

raise SystemExit(main())
