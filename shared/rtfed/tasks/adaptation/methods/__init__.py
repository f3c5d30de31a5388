"""The steps of the method: state, scaling, selection, generated courses, nets, environment, agents and scores."""
