import gc
import os
from importlib import import_module

from django.conf import settings
from django.core.wsgi import get_wsgi_application

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "certdash.settings")
application = get_wsgi_application()

# Otherwise each full collection walks all the imported code, and stalls a page for 100 ms.
import_module(settings.ROOT_URLCONF)
gc.collect()
gc.freeze()
