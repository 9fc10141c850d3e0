package mongodb

import "slices"

// The server's error codes that we tell apart.
const (
	CodeUnauthorized         = 13
	codeAuthenticationFailed = 18
	CodeNamespaceExists      = 48
	codeWritesBlocked        = 371
	CodeDuplicateKey         = 11000
	codeOutOfDisk            = 14031
)

// transientCodes are waited out for as long as they last.
var transientCodes = slices.Concat(
	// The network, an election, a shutdown, a timeout, a lock or a chunk's move.
	[]int{
		6, 7, 24, 43, 46, 50, 63, 64, 70, 82, 89, 91, 94, 112, 117, 133, 134, 150, 175, 189, 202, 237, 262, 317, 358,
		384, 402, 406, 407, 412, 453, 9001, 10058, 10107, 11600, 11601, 11602, 13388, 13435, 13436, 50915, 91331,
		10045600,
	},
	// Too much load.
	[]int{365, 433, 449, 450, 462},
	// Too little disk. Atlas blocks writes while it adds some.
	[]int{codeWritesBlocked, codeOutOfDisk},
)

// lastingCodes fail at once. So do those of a document that can never be stored.
var lastingCodes = slices.Concat(
	// A login or a right. 8000 is how Atlas's shared clusters refuse either.
	[]int{11, CodeUnauthorized, codeAuthenticationFailed, 334, 8000},
	// A write concern that the cluster cannot meet.
	[]int{79, 100},
	// A request that this server does not take.
	[]int{9, 14, 59, 61, 66, 72, 73, 115, 303, 40324, 40415},
	// A collection, view or index that is not as the request needs it.
	[]int{26, 27, CodeNamespaceExists, 67, 68, 85, 86, 166, 197, 13297},
)

// documentFaults says, by code, why MongoDB will never take a document.
var documentFaults = []struct {
	reason string
	codes  []int
}{
	{"the collection's validator rejects it", []int{121}},
	{ReasonTooLarge, []int{10334, 17419, 17420}},
	{"it is nested too deeply", []int{15}},
	{"MongoDB does not allow its _id, or one of its names or values", []int{2, 52, 53}},
	{"MongoDB does not allow it to replace the stored one, as when a shard key's value changes", []int{20}},
	{
		`a text index takes its field "language" for the text's language: give that index a language_override`,
		[]int{17261, 17262},
	},
	{
		"one of the collection's indexes cannot hold its values",
		[]int{171, 13026, 13027, 13067, 13068, 16732, 16733, 16746, 16755, 16756, 16766, 16804, 17280},
	},
}

// documentFault returns "" for a code that is not known to be a document's fault.
func documentFault(code int) (reason string) {
	for _, fault := range documentFaults {
		if slices.Contains(fault.codes, code) {
			return fault.reason
		}
	}
	return ""
}

// isUnknown reports whether a server has answered with a code that is on none of the lists.
func isUnknown(code int) bool {
	return code != 0 && code != CodeDuplicateKey && !slices.Contains(transientCodes, code) &&
		!slices.Contains(lastingCodes, code) && documentFault(code) == ""
}
