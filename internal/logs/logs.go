// Package logs holds the logger for what an operator should know.
package logs

import (
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/spanbeam/spanbeam/internal/retry"
)

var logger atomic.Pointer[slog.Logger]

// Set keeps our log apart from Beam's, which uses slog's default.
func Set(log *slog.Logger) { logger.Store(log) }

// Get returns the logger that was set, or else slog's default.
func Get() *slog.Logger {
	if log := logger.Load(); log != nil {
		return log
	}
	return slog.Default()
}

// Spanner is shared by all lanes and backfills.
var Spanner = sync.OnceValue(func() *retry.Outage { return retry.NewOutage("Spanner", Get()) })
