"""What earlier releases stored, brought into today's form. Nothing else in the package knows those forms."""
