// Package proto holds dockshim's schemas and the code generated from them: the records that it
// stores, in a Docker label or in its state folder, and the admin API.
//
// Stored records outlive the release that wrote them, so a field is only ever added: never
// renumbered, retyped or reused.
package proto

//go:generate ./generate
