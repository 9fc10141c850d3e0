package main

import "github.com/spanbeam/spanbeam/bench/internal/rig"

func interfaceGroups(z size) []group {
	tail := tailRow("interface/tail", "`spanbeam tail`", standard(z.of(60_000)), 2)
	startUp := tailRow(
		"interface/start-up",
		"`spanbeam tail`, launch to first record",
		standard(1).Minimal(),
		everything,
	).
		onBothSides(func(s *rig.Subject) { s.WithStartUp = true })
	startUp.metric = firstRecord
	return []group{{tail, startUp}}
}
