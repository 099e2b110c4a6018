from django.contrib import admin

from shop import models

admin.site.register([models.Customer, models.Product, models.Order])
