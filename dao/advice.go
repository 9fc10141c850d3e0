package dao

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
)

// advise adds the way out to an error that matches ErrDenied. grants are what a database role needs for the request.
func (c Config) advise(err error, grants string) error {
	refusal, ok := errors.AsType[*spannerError](err)
	if !ok || !errors.Is(err, ErrDenied) {
		return err
	}
	advised := *refusal
	if refusal.status.Code() == codes.Unauthenticated {
		advised.advice = c.signInAdvice()
	} else if commands := c.commandsFor(refusal, grants); len(commands) > 0 {
		advised.advice = "run " + strings.Join(commands, " and then run ")
	}
	return &advised
}

func (c Config) signInAdvice() string {
	switch {
	case c.NoCredentials:
		return "the server wants credentials, and is set to be sent none"
	case c.credentials != nil:
		return "sign in again: the credentials that were given have expired or are not valid"
	default:
		return "sign in with `gcloud auth application-default login`, or run as a service account"
	}
}

// namesIAM tells a missing IAM permission from a missing privilege of a database role.
var namesIAM = regexp.MustCompile(`\bIAM\b|\bspanner\.(databases|sessions|databaseRoles)\.`)

func (c Config) commandsFor(refusal *spannerError, grants string) (commands []string) {
	// No grant helps where the API is disabled, or a service perimeter is in the way.
	if info, ok := detailOf[*errdetails.ErrorInfo](refusal.status); ok && info.GetReason() != "IAM_PERMISSION_DENIED" {
		return nil
	}
	needsGrants := c.DatabaseRole != "" && grants != "" && !refusal.sessionRefused
	if !c.NoCredentials && (!needsGrants || namesIAM.MatchString(refusal.status.Message())) {
		commands = append(commands, c.iamCommands())
	}
	if needsGrants {
		commands = append(commands, grants)
	}
	return commands
}

func (c Config) iamCommands() string {
	path := strings.Split(c.Database, "/")
	bind := fmt.Sprintf("gcloud spanner databases add-iam-policy-binding %s --project=%s --instance=%s "+
		"--member=MEMBER --role=roles/spanner.", path[5], path[1], path[3])
	if c.DatabaseRole == "" {
		return bind + "databaseReader"
	}
	// Without its condition, databaseRoleUser would let the member take every role of the database.
	condition := fmt.Sprintf(`expression=resource.type == "spanner.googleapis.com/DatabaseRole" && `+
		`resource.name.endsWith("/databaseRoles/%s"),title=%[1]s`, c.DatabaseRole)
	return bind + "fineGrainedAccessUser --condition=None && " +
		bind + "databaseRoleUser --condition='" + condition + "'"
}
