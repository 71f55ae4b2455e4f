"""Jobs that use both measuring and history: the sweep, the questions, the gate, init and CI."""
