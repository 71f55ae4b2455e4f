from rnnbench.cli import main

raise SystemExit(main())
