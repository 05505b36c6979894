package main

import (
	"context"
	"crypto/sha256"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// jvmPeer is a class under jvm/ that implements Peer.
type jvmPeer struct {
	project string // the directory with its source and its pom.xml
	class   string

	// flags are for the JVM. -Dkafka.NAME=VALUE sets a property of the Kafka
	// client, and the class may read others.
	flags func(workload) string
}

func (p jvmPeer) buildCommand(ctx context.Context, w workload) ([]string, error) {
	dir := filepath.Join("jvm", p.project)
	pom := filepath.Join(dir, "pom.xml")
	schemas, _ := filepath.Glob("schema/*")
	mavenInputs := append(schemas, pom)
	mavenOutput, err := buildCached(ctx, mavenInputs, func(out string) []string {
		return []string{"mvn", "-B", "-q", "-f", pom, "-DoutputDirectory=" + out, "generate-sources", "dependency:copy-dependencies"}
	})
	if err != nil {
		return nil, err
	}
	jars := filepath.Join(mavenOutput, "*")
	generatedSources := mavenOutput + string(os.PathListSeparator) + filepath.Join(mavenOutput, "target", "generated-sources", "protobuf", "java")
	shared, _ := filepath.Glob("jvm/*.java")
	projectSources, _ := filepath.Glob(filepath.Join(dir, "*.java"))
	classes, err := buildCached(ctx, slices.Concat(shared, projectSources, mavenInputs), func(out string) []string {
		return slices.Concat([]string{"javac", "-proc:none", "-cp", jars, "-sourcepath", generatedSources, "-d", out}, shared, projectSources)
	})
	return slices.Concat([]string{"java", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error"}, strings.Fields(p.flags(w)),
		[]string{"-cp", classes + string(os.PathListSeparator) + jars, "Worker", p.class}), err
}

// buildCached returns the directory that a command builds from inputs, running it if they have changed.
func buildCached(ctx context.Context, inputs []string, command func(out string) []string) (string, error) {
	sum := sha256.New()
	for _, input := range inputs {
		data, err := os.ReadFile(input)
		if err != nil {
			return "", err
		}
		sum.Write(data)
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "hark", "bench", fmt.Sprintf("%.8x", sum.Sum(nil)))
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}
	tempDir := fmt.Sprint(dir, ".", os.Getpid())
	defer os.RemoveAll(tempDir)
	args := command(tempDir)
	log.Printf("running %s for the Java peers", args[0])
	if out, err := exec.CommandContext(ctx, args[0], args[1:]...).CombinedOutput(); err != nil {
		return "", fmt.Errorf("%s: %w: %.2000s", args[0], err, out)
	}
	return dir, os.Rename(tempDir, dir)
}
