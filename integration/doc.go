// Package integration holds every test that needs a server. The harness_* files are their tools.
//
// Servers are local programs, or containers if those are missing or TAILPOST_TEST_BACKEND is
// "containers". Tests named TestLocal… restart or combine servers, and always need the programs.
package integration
