module github.com/dockshim/dockshim

go 1.26.0
