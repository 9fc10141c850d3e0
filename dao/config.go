package dao

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"

	"cloud.google.com/go/auth"
	"cloud.google.com/go/spanner/apiv1/spannerpb"
)

// Config says which change stream to read, and how.
type Config struct {
	// Database is projects/P/instances/I/databases/D.
	Database string
	// Stream is the change stream's name, in any letter case.
	Stream string
	// JobName goes into each query's request tag. The default is "spanbeam".
	JobName string
	// Priority is that of change stream queries: "low", "medium" or "high" (the default).
	Priority string
	// DatabaseRole is the role to use under fine-grained access control.
	DatabaseRole string
	// DirectedReads lists the replicas to read from, best first, each as
	// "LOCATION", "TYPE" or "LOCATION:TYPE". TYPE is read-only or read-write.
	// If every entry starts with "!", they are the replicas to avoid.
	DirectedReads []string
	// Endpoint replaces spanner.googleapis.com:443. TLS and credentials still apply.
	Endpoint string
	// Emulator is a host:port to reach with neither TLS nor credentials.
	// Without it or an Endpoint, SPANNER_EMULATOR_HOST is honoured.
	Emulator string

	// credentials is not exported, since Beam refuses a DoFn with a field that it cannot encode.
	credentials *auth.Credentials
}

// WithCredentials returns c with credentials in place of Google's Application Default Credentials. They never enter a
// pipeline's graph, so in a transform they work only where the workers are in the launching process.
func (c Config) WithCredentials(credentials *auth.Credentials) Config {
	c.credentials = credentials
	return c
}

// Credentials returns those given to [Config.WithCredentials], or nil.
func (c Config) Credentials() *auth.Credentials { return c.credentials }

const (
	maxTagLength = 50
	maxReplicas  = 10
)

var (
	databasePath = regexp.MustCompile(`^projects/[^/\s]+/instances/[^/\s]+/databases/[^/\s]+$`)
	identifier   = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)
)

// Validate reports the first setting that cannot be right. It makes no request.
func (c Config) Validate() error {
	c = c.Normalized()
	if !databasePath.MatchString(c.Database) {
		return fmt.Errorf("database %q is not of the form projects/P/instances/I/databases/D", c.Database)
	}
	if c.Stream == "" {
		return errors.New("the change stream has no name")
	}
	if c.Endpoint != "" && c.Emulator != "" {
		return errors.New("give an endpoint or an emulator, not both")
	}
	if _, err := c.priority(); err != nil {
		return err
	}
	_, err := c.directedReads()
	return err
}

// Normalized returns c without the spaces, slashes and quotes that come with copying names.
func (c Config) Normalized() Config {
	c.Database = strings.Trim(strings.TrimPrefix(strings.TrimSpace(c.Database), "//spanner.googleapis.com"), "/")
	c.Stream = strings.Trim(strings.TrimSpace(c.Stream), "`\"")
	c.DatabaseRole = strings.TrimSpace(c.DatabaseRole)
	c.Endpoint, c.Emulator = strings.TrimSpace(c.Endpoint), strings.TrimSpace(c.Emulator)
	return c
}

// emulator returns the emulator's address, or "" if the database is not in one.
func (c Config) emulator() string {
	if c.Endpoint != "" {
		return ""
	}
	return cmp.Or(c.Emulator, os.Getenv("SPANNER_EMULATOR_HOST"))
}

func (c Config) priority() (spannerpb.RequestOptions_Priority, error) {
	name := strings.TrimPrefix(enumSpelling(c.Priority), "PRIORITY_")
	number := spannerpb.RequestOptions_Priority_value["PRIORITY_"+cmp.Or(name, "HIGH")]
	if number == 0 {
		return 0, fmt.Errorf("priority %q is not low, medium or high", c.Priority)
	}
	return spannerpb.RequestOptions_Priority(number), nil
}

func (c Config) directedReads() (*spannerpb.DirectedReadOptions, error) {
	if len(c.DirectedReads) == 0 {
		return nil, nil
	}
	if len(c.DirectedReads) > maxReplicas {
		return nil, fmt.Errorf("directed reads take at most %d replicas", maxReplicas)
	}
	var included, excluded []*replicaSelection
	for _, entry := range c.DirectedReads {
		text, exclude := strings.CutPrefix(strings.TrimSpace(entry), "!")
		location, typeName, hasType := strings.Cut(text, ":")
		if !hasType && replicaType(location) != 0 {
			location, typeName = "", location
		}
		replica := &replicaSelection{
			Location: strings.ToLower(strings.TrimSpace(location)), Type: replicaType(typeName),
		}
		if replica.Type == 0 && (hasType || replica.Location == "") {
			return nil, fmt.Errorf(
				"directed read %q is not LOCATION, TYPE or LOCATION:TYPE, where TYPE is read-only or read-write", entry)
		}
		if exclude {
			excluded = append(excluded, replica)
		} else {
			included = append(included, replica)
		}
	}
	switch {
	case excluded == nil:
		return &spannerpb.DirectedReadOptions{Replicas: &spannerpb.DirectedReadOptions_IncludeReplicas_{
			IncludeReplicas: &spannerpb.DirectedReadOptions_IncludeReplicas{ReplicaSelections: included},
		}}, nil
	case included == nil:
		return &spannerpb.DirectedReadOptions{Replicas: &spannerpb.DirectedReadOptions_ExcludeReplicas_{
			ExcludeReplicas: &spannerpb.DirectedReadOptions_ExcludeReplicas{ReplicaSelections: excluded},
		}}, nil
	default:
		return nil, errors.New(`directed reads either name replicas to use or, with "!", replicas to avoid, not both`)
	}
}

type replicaSelection = spannerpb.DirectedReadOptions_ReplicaSelection

func replicaType(name string) spannerpb.DirectedReadOptions_ReplicaSelection_Type {
	number := spannerpb.DirectedReadOptions_ReplicaSelection_Type_value[enumSpelling(name)]
	return spannerpb.DirectedReadOptions_ReplicaSelection_Type(number)
}

func enumSpelling(name string) string {
	return strings.ReplaceAll(strings.ToUpper(strings.TrimSpace(name)), "-", "_")
}

// tag returns a request tag. Spanner silently shortens and cleans tags, which could give two
// jobs the same one, so a tag that needs either ends in a hash of the job's name.
func (c Config) tag(action string) string {
	job := cmp.Or(c.JobName, "spanbeam")
	whole := "action=" + action + ", job=" + job
	tag := strings.Map(func(r rune) rune {
		if r < ' ' || r > '~' {
			return '_'
		}
		return r
	}, whole)
	if tag == whole && len(tag) <= maxTagLength {
		return tag
	}
	sum := sha256.Sum256([]byte(job))
	suffix := fmt.Sprintf("-%x", sum[:4])
	return tag[:min(len(tag), maxTagLength-len(suffix))] + suffix
}
