// Package api owns berth's resource types, with their defaults and validation.
//
// The types are plain data. A value that has been stored or shared is never
// changed in place: copy what you mean to edit.
package api
