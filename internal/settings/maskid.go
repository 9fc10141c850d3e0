package settings

import "github.com/spanbeam/spanbeam/changestreams"

// IDOfMask returns the [Job.MaskKeyID] of the key that a hash mask has. It is a stored format.
func IDOfMask(hash changestreams.Mask) string { return hash("spanbeam mask key")[:8] }
