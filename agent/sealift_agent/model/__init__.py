"""The model: the bundled engine or the site's servers, behind one client."""
