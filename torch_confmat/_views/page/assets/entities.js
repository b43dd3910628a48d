// The kinds of entity error, each of which calls for another fix.

const ENTITY_ERRORS = {
  "wrong type": "Found with the right boundaries, but given another type.",
  "wrong boundary": "A predicted entity overlaps it, but starts or ends elsewhere.",
  missed: "No predicted entity overlaps it.",
  spurious: "Predicted where there is no entity.",
};

sections.entities = (result) => {
  const errors = Object.entries(result.errors), most = Math.max(...errors.map(([, count]) => count));
  const rows = errors.map(([kind, count]) => [[kind, bar(count / most || 0)], ENTITY_ERRORS[kind], amount(count)]);
  return errors.length > 0 && [h("h2", null, "Kinds of error"), table(["Kind", "Meaning", "Count"], rows, 2)];
};
