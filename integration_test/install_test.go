package integration

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spanbeam/spanbeam/internal/testenv"
)

const module = "github.com/spanbeam/spanbeam"

// shell runs a script in a folder. Text from outside reaches it as variables.
func shell(t *testing.T, folder, script string, variables ...string) {
	t.Helper()
	command := exec.Command("sh", "-ec", script)
	command.Dir, command.Env = folder, append(os.Environ(), variables...)
	output, err := command.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, output)
	}
}

// publish puts the working tree in a git repository, and returns the variables that make Go fetch the module there.
func publish(t *testing.T) []string {
	repository := filepath.Join(t.TempDir(), "spanbeam")
	shell(t, "..", `
		git init -q -b main "$REPOSITORY"
		git --git-dir "$REPOSITORY/.git" --work-tree . add -A
		git -C "$REPOSITORY" -c user.name=spanbeam -c user.email=test@localhost -c commit.gpgsign=false \
			commit -q -m "The working tree"`,
		"REPOSITORY="+repository)
	// Go keeps its clone of an earlier run's repository, so the commit is asked for by name.
	commit, err := exec.Command("git", "-C", repository, "rev-parse", "HEAD").Output()
	testenv.Check(t, err)
	return []string{
		"MODULE=" + module, "COMMIT=" + strings.TrimSpace(string(commit)), "GOPRIVATE=" + module, "GOSUMDB=off",
		"GIT_ALLOW_PROTOCOL=file", "GIT_CONFIG_COUNT=1",
		"GIT_CONFIG_KEY_0=url.file://" + repository + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + module,
	}
}

func TestAsInstalledByAUser(t *testing.T) {
	t.Parallel()
	readme, err := os.ReadFile("../README.md")
	testenv.Check(t, err)
	folder := t.TempDir()
	source := regexp.MustCompile("(?s)```go\n(.*?)```").FindSubmatch(readme)[1]
	testenv.Check(t, os.WriteFile(filepath.Join(folder, "main.go"), source, 0o600))
	shell(t, folder, `
		go mod init example.com/user
		go get "$MODULE@$COMMIT"
		go build -mod=mod -o example .
		GOBIN="$PWD/installed" go install -mod=mod "$MODULE/cmd/spanbeam"`, publish(t)...)
	shell(t, "..", `
		make dist DIST="$FOLDER" PLATFORMS="$PLATFORM" VERSION=test
		tar -C "$FOLDER" -xzf "$FOLDER"/spanbeam-test-*.tar.gz --strip-components 1`,
		"FOLDER="+folder, "PLATFORM="+runtime.GOOS+"/"+runtime.GOARCH)

	db := emulate(t, false, counterTable(false))
	// The example names its MongoDB database, and starts now.
	stored := newTarget(t)
	stored.Database = stored.Client().Database("shop")
	command := exec.Command(filepath.Join(folder, "example"), "--database", db.DatabaseName())
	command.Env = append(os.Environ(), "MONGO_URI="+stored.uri)
	example := startCommand(t, command)
	example.await("its start", stored.passes(time.Time{}))
	writes := db.count(20 * time.Millisecond)
	example.await("some writes", reaches(50, writes.changes))
	last := writes.stop()
	example.await("the last change", stored.passes(last))
	writes.wantEachStoredOnce(stored.documents("changes"))

	for _, binary := range []string{"installed/spanbeam", "spanbeam"} {
		stored := newTarget(t)
		span := []string{"--start", stamp(db.start), "--end", stamp(last)}
		arguments := slices.Concat([]string{"run", "--ttl", "24h"}, span, db.flags(), stored.flags())
		startCommand(t, exec.Command(filepath.Join(folder, binary), arguments...)).exits(0)
		writes.wantEachStoredOnce(stored.documents("changes"))
	}
}
