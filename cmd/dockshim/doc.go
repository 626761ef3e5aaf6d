// Dockshim is a Kubernetes CRI runtime over Docker Engine.
//
// This package holds its flags and subcommands, and wires the daemon together.
package main
