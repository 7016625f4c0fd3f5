"""Alembic's entry point. `Database.migrate` brings the connection, already inside a locked transaction."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], transactional_ddl=True)
context.run_migrations()
