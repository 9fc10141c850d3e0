// Package beamcompat holds every workaround for Beam's Go SDK and its runners, and all that leans on their internals.
// When Beam is upgraded, this is the package to read.
package beamcompat
